"""`MCState`, in `mc_state.py`: its chains, and what is estimated from their samples."""
