"""The centred Jacobian X = √p (O − ⟨O⟩), held in one of three ways. `jacobian.py` has its protocol."""

__all__: list[str] = []
