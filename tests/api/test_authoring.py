import jsonschema

from tests.support.states import machine, pass_


async def test_validating_names_the_line_and_stores_nothing(local):
    verdict = await local.post("/v1/validations", "StartAt: A\nStates:\n  A: {Type: Pass, Next: B}")
    assert not verdict["valid"]
    assert ("/States/A/Next", 3) in [(each["place"], each["line"]) for each in verdict["problems"]]
    good = machine(A=pass_())
    assert await local.post("/v1/validations", good) == {
        "valid": True,
        "problems": [],
        "document": good,
    }
    assert await local.every("/v1/definitions") == []


async def test_every_blueprint_is_valid_and_fits_the_schema(local):
    schema = await local.get("/v1/definition.schema.json")
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    blueprints = (await local.get("/v1/blueprints"))["items"]
    assert "hello" in [each["name"] for each in blueprints]
    for blueprint in blueprints:
        verdict = await local.post("/v1/validations", blueprint["source"])
        assert verdict["valid"] and blueprint["comment"], blueprint["name"]
        kind(schema).validate(verdict["document"])
