"""The functions that the tasks call."""


def double(n):
    return 2 * n


def price(order):
    return order | {"total": sum(line["count"] * line["cents"] for line in order["lines"])}
