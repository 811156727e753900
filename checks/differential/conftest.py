import json

import psycopg
import pytest


@pytest.fixture
def compare(anabranch, postgres):
    """Holds expressions whose values are texts or booleans to PostgreSQL's."""

    def check(expressions):
        query = "select " + ", ".join(f"{it} as c{index}" for index, it in enumerate(expressions))
        with psycopg.connect(postgres, options="-c timezone=UTC") as server:
            expected = server.execute(query).fetchone()
        ours = json.loads(anabranch("sql", "--format", "jsonl", query)).values()
        assert dict(zip(expressions, ours)) == dict(zip(expressions, expected))

    return check
