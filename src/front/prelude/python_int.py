"""The methods of a constexpr integer."""


def bit_length(self):
    length = 0
    while abs(self) >> length:
        length += 1
    return length
