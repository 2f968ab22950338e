def inc(x: int) -> int:
    return x + 1


async def inc_async(x: int) -> int:
    return x + 1


def double(n):
    return 2 * n


def price(order):
    return order | {"total": sum(line["count"] * line["cents"] for line in order["lines"])}


def count(document):
    return document | {"at": {"n": document["at"]["n"] + 1}}
