import json
import random

import pytest

from interlock_topology.errors import InputError
from interlock_topology.formats.documents import MAX_DEPTH, load_json


@pytest.mark.parametrize("letters", ["a[]{}é", 'a[]{}"\\'])
def test_brackets_in_text_do_not_count_as_nesting(letters):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(letters, k=rng.randint(0, 4)))

    for _ in range(50):
        value = text()
        for _ in range(MAX_DEPTH):
            value = rng.choice([[text(), text(), value], {text(): value}])
        assert load_json(json.dumps(value, ensure_ascii=False)) == value
        with pytest.raises(InputError, match="nesting"):
            load_json(json.dumps([value], ensure_ascii=False))
