"""Our own kernels: parts of a module compiled to machine code, and called through XLA's FFI.

Planning needs neither JAX nor LLVM. `machine/` builds the code, and `xla/regions.py` registers it.
"""

import lazy_loader

# Loading a region that has been planned before needs none of the planner.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
