"""Prints the README's picture: draw_formats.py > docs/formats.svg"""

import re

import tfmt

FORMATS = ("nchw", "nChw4c", "image2d(layout=activation,pitch_bytes=128)")


def main() -> None:
    parts, width, height = [], 0, 0
    for format in FORMATS:
        picture = tfmt.Layout((1, 5, 2, 2), "f32", format)._repr_svg_()
        own_width, own_height = map(int, re.findall(r'(?:width|height)="(\d+)"', picture)[:2])
        parts.append(picture.replace("<svg ", f'<svg y="{height}" ', 1))
        width, height = max(width, own_width), height + own_height + 8
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">')
    print('<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>", sep="\n")


if __name__ == "__main__":
    main()
