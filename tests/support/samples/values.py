from sampling import call, floats

from embervm import tensor
from embervm.ops.kernels.builtins.profiler_marks import Record

SAMPLES = {
    "Int": lambda: [call("12"), call("ff", 16)],
    "ComplexImplicit": lambda: [call(tensor(1j))],
    "einsum": lambda: [call(floats(2, 3), [0, 1], [1])],
    "embervm::observed_qparams": lambda: [call(-floats(2), floats(2), 0, 255, False)],
    "embervm::fake_quantize": lambda: [call(floats(2), tensor(0.1), tensor(1), 0, 9, None)],
    "Float": lambda: [call("1.5")],
    "Complex": lambda: [call("1+2j")],
    "format": lambda: [call("{}", 1)],
    "format_value": lambda: [call(1.5, ".2f")],
    "_unwrap_optional": lambda: [call(1)],
    "prim::unchecked_unwrap_optional": lambda: [call(1)],
    "profiler::_record_function_exit": lambda: [call(Record())],
}
