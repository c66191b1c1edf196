"""NetKet's models, operators, samplers and spaces, in the forms that `vmcsr.vmc` takes. Nothing here is collective."""
