"""ONNX files in other frameworks' layouts, made by putting new inputs and outputs around a network of ours."""

import onnx
import onnx.parser

# Each takes the network's `xyxy` and `scores`. Those of one box for an object first suppress the others.
_SHARED = """
    zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    two = Constant<value = int64[1] {2}>()
    unit = Constant<value = float {1}>()
    half = Constant<value = float {0.5}>()
    tiny = Constant<value = float {0.000001}>()
    sides = Constant<value = float[4] {768, 576, 768, 576}>()
    low, high = Split<axis = 2>(xyxy)
    doubled = Add(low, high)
    centre = Mul(doubled, half)
    size = Sub(high, low)
    cxcywh = Concat<axis = 2>(centre, size)
    best = ReduceMax<axes = [2]>(scores)
"""
_SUPPRESSED = """
    most = Constant<value = int64[1] {300}>()
    overlap = Constant<value = float[1] {0.5}>()
    by_class = Transpose<perm = [0, 2, 1]>(best)
    triples = NonMaxSuppression(xyxy, by_class, most, overlap)
    column = Gather<axis = 1>(triples, two)
    kept = Squeeze(column, one)
    kept_xyxy = Gather<axis = 1>(xyxy, kept)
    kept_cxcywh = Gather<axis = 1>(cxcywh, kept)
    kept_scores = Gather<axis = 1>(scores, kept)
    kept_best = Gather<axis = 1>(best, kept)
    kept_class = ArgMax<axis = 2>(kept_scores)
    shares = Div(kept_cxcywh, sides)
    positive = Max(kept_scores, tiny)
"""
_SIGMOID = """
    rest = Sub(unit, positive)
    odds = Div(positive, rest)
    class_logits = Log(odds)
"""
LAYOUTS = {
    "yolov5": (
        "float[1, N, C] output0",
        """objectness = Max(best, tiny)
        given_object = Div(scores, objectness)
        output0 = Concat<axis = 2>(cxcywh, objectness, given_object)""",
    ),
    "yolov8": (
        "float[1, C, N] output0",
        """rows = Concat<axis = 2>(cxcywh, scores)
        output0 = Transpose<perm = [0, 2, 1]>(rows)""",
    ),
    "yolo26": (
        "float[1, N, 6] output0",
        _SUPPRESSED
        + """class_column = Cast<to = 1>(kept_class)
        output0 = Concat<axis = 2>(kept_xyxy, kept_best, class_column)""",
    ),
    "rt-detr": ("float[1, N, C] output0", _SUPPRESSED + "output0 = Concat<axis = 2>(shares, kept_scores)"),
    "rf-detr": (
        "float[1, N, 4] dets, float[1, N, C] labels",
        _SUPPRESSED
        + _SIGMOID
        + """dets = Identity(shares)
        never = Mul(kept_best, tiny)
        unused = Log(never)
        labels = Concat<axis = 2>(unused, class_logits)""",
    ),
    "detr": (
        "float[1, N, C] logits, float[1, N, 4] pred_boxes",
        _SUPPRESSED
        + """others = ReduceSum(positive, two)
        rest = Sub(unit, others)
        nothing = Max(rest, tiny)
        chances = Concat<axis = 2>(positive, nothing)
        logits = Log(chances)
        pred_boxes = Identity(shares)""",
    ),
    "d-fine": (
        "int64[1, N] labels, float[1, N, 4] boxes, float[1, N] confidences",
        _SUPPRESSED
        + """labels = Squeeze(kept_class, two)
        confidences = Squeeze(kept_best, two)
        target = Cast<to = 1>(orig_target_sizes)
        targets = Concat<axis = 1>(target, target)
        corner_shares = Div(kept_xyxy, sides)
        boxes = Mul(corner_shares, targets)""",
    ),
    "classifier": ("float[1, C] output0", "output0 = ReduceMax<axes = [1], keepdims = 0>(scores)"),
    "undecoded": (
        "float[1, C, N] output0",
        """offsets = Sin(cxcywh)
        rows = Concat<axis = 2>(offsets, scores)
        output0 = Transpose<perm = [0, 2, 1]>(rows)""",
    ),
}
_STRETCHED = ("rt-detr", "rf-detr", "detr", "d-fine")  # these take a square, and give it the trays' shape again
_LEVELS = {
    "0 to 1": ("255, 255, 255", "0, 0, 0"),
    "0 to 255": ("1, 1, 1", "0, 0, 0"),
    "ImageNet": ("58.395, 57.12, 57.375", "123.675, 116.28, 103.53"),
}


def write_foreign(ours, path, layout, *, shape="1, 3, 768, 768", levels="0 to 1", bgr=False, side_input="", notes=None):
    (outputs, tail), (gains, offsets) = LAYOUTS[layout], _LEVELS[levels]
    resize = 'Resize<mode = "linear">(images, , , tray_shape)' if layout in _STRETCHED else "Identity(images)"
    head = f"""
        tray_shape = Constant<value = int64[4] {{1, 3, 576, 768}}>()
        gains = Constant<value = float[3] {{{gains}}}>()
        offsets_in = Constant<value = float[3] {{{offsets}}}>()
        order = Constant<value = int64[3] {{{"2, 1, 0" if bgr else "0, 1, 2"}}}>()
        darkest = Constant<value = float {{0}}>()
        lightest = Constant<value = float {{255}}>()
        resized = {resize}
        interleaved = Transpose<perm = [0, 2, 3, 1]>(resized)
        rgb = Gather<axis = 3>(interleaved, order)
        gained = Mul(rgb, gains)
        lifted = Add(gained, offsets_in)
        rounded = Round(lifted)
        clipped = Clip(rounded, darkest, lightest)
        pixels = Cast<to = 2>(clipped)
    """
    model = onnx.load(ours)
    before = onnx.parser.parse_graph(f"before (float[{shape}] images{side_input}) => (uint8 pixels) {{{head}}}")
    after = onnx.parser.parse_graph(f"after () => ({outputs}) {{{_SHARED}{tail}}}")
    nodes = [*before.node, *model.graph.node, *after.node]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, layout, before.input, after.output, model.graph.initializer))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in (notes or {}).items()})
    onnx.save(model, path)
    return path
