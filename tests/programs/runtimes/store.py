"""store.py [REQUESTS]: a web shop at work, for the demo and the guides. It needs nothing of Python's library."""

import posix
import sys


class Catalog:
    def __init__(self):
        self.items = [(f"item {number} in size {number % 7}", 100 + number * 37 % 900) for number in range(60)]

    def similarity(self, query, title):
        score = 0
        for letter in query:
            for other in title:
                score += letter == other
        return score

    def search(self, query):
        scores = []
        for title, price in self.items:
            scores.append((self.similarity(query, title), title, price))
        return sorted(scores)[-40:]


class Cart:
    def tax(self, price):
        for rate in range(1, 60):
            price += price * rate // 10000
        return price

    def total(self, items):
        total = 0
        for _, _, price in items:
            total += self.tax(price)
        return total


def escape(text):
    safe = ""
    for letter in text:
        safe += f"&#{ord(letter)};" if letter in "<>&" else letter
    return safe


def render_page(items, total):
    page = f"<h1>{total}</h1>"
    for _, title, price in items:
        page += f"<li>{escape(title)}: {price / 100:.2f}</li>"
    return page


def write_log(page):
    for _ in range(3):
        log = posix.open("/dev/null", posix.O_WRONLY)
        posix.write(log, page.encode())
        posix.close(log)


def handle_request(catalog, query):
    items = catalog.search(query)
    write_log(render_page(items, Cart().total(items)))


def serve(requests):
    catalog = Catalog()
    print("ready", flush=True)
    for _ in range(requests):
        handle_request(catalog, "red shoes in size 4")


serve(int(sys.argv[1]) if sys.argv[1:] else sys.maxsize)
