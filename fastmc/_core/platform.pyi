OPENMP: bool
COMPILER: str
VECTOR_LEVELS: list[str]
VECTOR_LEVEL: str

def available_threads() -> int: ...
