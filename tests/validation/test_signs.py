import numpy as np
from support import flat_sections, flat_survey, plan_of, smooth_image

from hpcwl.maps.flat import shear_of
from hpcwl.validation.signs import flat_sign_problems


def test_noise_seldom_raises_the_alarm_and_a_flipped_signal_does(tmp_path):
    survey = flat_survey([[0, 3, -1, 1]], [1.0]) | {"holes": 0.2}
    plan = plan_of(tmp_path, **flat_sections(survey=survey))
    field, rng = plan.survey.fields[0], np.random.default_rng(0)

    def alarm(shear):
        noise = rng.standard_normal((1, *field.grid.shape, 2), np.float32).view(np.complex64)[
            ..., 0
        ]
        return bool(flat_sign_problems("", plan.survey.layout, [field.shear(shear + noise)], 2.0))

    assert sum(alarm(0) for _ in range(1000)) <= 5
    signal = shear_of(0.7 * smooth_image(field.grid.shape, rng, 1.5).astype(np.float32))
    assert not any(alarm(signal) for _ in range(20))
    assert all(alarm(signal.conj()) for _ in range(20))
