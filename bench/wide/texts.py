"""The answers that the provider gives and the cases expect."""

_CHINESE = ("流式", "输出", "，", "你好", "世界", "。", "😀", "👩‍👩‍👧", "𠮷", "模型")


def words(count: int) -> list[str]:
    return [f"w{index} " for index in range(count)]


def chinese(count: int) -> list[str]:
    return [_CHINESE[index % len(_CHINESE)] for index in range(count)]


TEXTS = {"words": words, "chinese": chinese}
