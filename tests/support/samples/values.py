from sampling import call

from embervm.ops.kernels.builtins.profiler_marks import Record

SAMPLES = {
    "Int": lambda: [call("12"), call("ff", 16)],
    "Float": lambda: [call("1.5")],
    "Complex": lambda: [call("1+2j")],
    "format": lambda: [call("{}", 1)],
    "format_value": lambda: [call(1.5, ".2f")],
    "_unwrap_optional": lambda: [call(1)],
    "prim::unchecked_unwrap_optional": lambda: [call(1)],
    "profiler::_record_function_exit": lambda: [call(Record())],
}
