import pytest
import torch
from scipy import stats
from torch.nn import functional

from benchmarks.precision import build_table_rows, emulate_bf16_products


def compute_convolution_gradients(image, weight):
    image, weight = image.detach().requires_grad_(), weight.detach().requires_grad_()
    output = functional.conv2d(image, weight)
    gradients = torch.autograd.grad(output, [image, weight], torch.ones_like(output))
    return torch.cat([values.flatten() for values in (output, *gradients)])


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (torch.mm, [(5, 300), (300, 4)]),
        (lambda a, b, c: torch.addmm(a, b, c, out=a.new_empty(5, 4)), [(4,), (5, 300), (300, 4)]),
        (lambda a, b, c: a.clone().addmm_(b, c, alpha=2), [(5, 4), (5, 300), (300, 4)]),
        (torch.baddbmm, [(2, 1, 4), (2, 5, 300), (2, 300, 4)]),
        (compute_convolution_gradients, [(2, 60, 1, 9), (3, 60, 1, 5)]),
    ],
)
def test_emulated_product_equals_exact_product_rounded_once(product, shapes):
    # Sums of small integers are exact in float32, but not in bf16.
    inputs = [torch.randint(-9, 10, shape).double() for shape in shapes]
    exact = product(*inputs)
    with emulate_bf16_products():
        bf16_values, float32_values = (
            product(*(values.to(dtype) for values in inputs)) for dtype in (torch.bfloat16, torch.float)
        )
    assert bf16_values.dtype == torch.bfloat16
    assert torch.equal(bf16_values, exact.bfloat16()) and not torch.equal(bf16_values.double(), exact)
    assert torch.equal(float32_values, exact.float())


def test_conclusion_uses_paired_tests_with_holm_correction_over_models():
    float32_values = [1.0, 2.0, 3.0, 4.0, 5.0]
    shifts = {
        "significant": [0.1, 0.11, 0.1, 0.12, 0.1],
        "marginal": [0.1, 0.0, 0.1, 0.2, 0.1],
        "unchanged": [1, -1, 0, 0, 0],
    }
    bf16_values = {
        model: [a + b for a, b in zip(float32_values, shift, strict=True)] for model, shift in shifts.items()
    }
    bf16_values["diverged"] = [*float32_values[:-1], None]
    rows = build_table_rows(
        "ade",
        {
            model: (dict(enumerate(float32_values)), dict(enumerate(bf16_values[model])))
            for model in bf16_values
        },
    )
    assert [row[-1] for row in rows] == ["differs", "within noise", "within noise", "diverged"]
    uncorrected_test = stats.ttest_rel(bf16_values["marginal"], float32_values)
    assert uncorrected_test.pvalue < 0.05
    assert rows[1][4:6] == [
        "+0.1000 [{:+.4f}, {:+.4f}]".format(*uncorrected_test.confidence_interval()),
        f"{2 * uncorrected_test.pvalue:.2f}",
    ]
