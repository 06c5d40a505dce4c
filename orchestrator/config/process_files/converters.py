"""Attribute converters whose valid values the XML Schema can state."""


class NumberConverter:
    def __init__(self, number_type: type[float], minimum: float, maximum: float) -> None:
        self.number_type, self.minimum, self.maximum = number_type, minimum, maximum

    def __call__(self, text: str) -> float:
        try:
            if self.minimum <= (number := self.number_type(text)) <= self.maximum:
                return number
        except ValueError:
            pass
        noun = "whole number" if self.number_type is int else "number"
        raise ValueError(f"must be a {noun} from {self.minimum} to {self.maximum}")


class ChoiceConverter:
    """Converts a text to the one of the lower-case `choices` that it matches in any case."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, text: str) -> str:
        for choice in self.choices:
            if choice == text.strip().lower():
                return choice
        raise ValueError(f"must be {' or '.join(self.choices)}")
