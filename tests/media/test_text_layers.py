"""Which text layers are gibberish."""

import random

import pytest

from gateway.media.document.layer import is_garbled
from tests.support.pdf_parts import PROSE

ENGLISH = "\n".join(PROSE)
RUSSIAN = "Поставщик привозит сорок ящиков в первый понедельник каждого месяца, оплата позже."
REAL = {
    "English": ENGLISH,
    "capitals": ENGLISH.upper(),
    "Polish": "Przyszły tydzień zaczyna się od wysyłki czterdziestu skrzyń. Każdy uszkodzony towar "
    "zwracamy dostawcy, który pokrywa wszystkie koszty przewozu, ubezpieczenia oraz wymiany.",
    "Czech": "Dodavatel přiveze čtyřicet beden vždy první pondělí v měsíci. Poškozené zboží vymění "
    "na vlastní náklady, pokud kupující oznámí vadu bez zbytečného odkladu po jejím zjištění.",
    "Welsh": "Bydd y cyflenwr yn dod â deg blwch bob dydd Llun cyntaf y mis. Rhaid talu cyn pen "
    "mis, a chaiff nwyddau sydd wedi eu difrodi eu cyfnewid ar gost y cwmni hwnnw wedyn.",
    "Swahili": "Muuzaji huleta masanduku arobaini kila Jumatatu ya kwanza ya mwezi. Malipo "
    "hufanywa ndani ya siku thelathini, na bidhaa zilizoharibika hubadilishwa kwa gharama yake.",
    "Vietnamese": "Nhà cung cấp giao bốn mươi thùng vào thứ Hai đầu tiên của mỗi tháng đã định.",
    "Russian": RUSSIAN,
    "Arabic": "يسلم المورد أربعين صندوقا في أول يوم اثنين من كل شهر، "
    "ويستحق الدفع خلال ثلاثين يوما.",
    "Hindi": "आपूर्तिकर्ता हर महीने के पहले सोमवार को चालीस पेटियाँ पहुँचाता है।",
    "Thai": "ผู้ขายส่งสินค้าสี่สิบลังในวันจันทร์แรกของทุกเดือนและต้องชำระเงินภายในสามสิบวัน",
    "Chinese": "供应商在每月第一个星期一交付四十箱货物。货款应于交货后三十天内结清。"
    "损坏的商品由卖方负责更换。",
    "Japanese": "供給者は毎月第一月曜日に四十箱を納品する。"
    "代金は納品後三十日以内に支払い、破損した商品は交換する。",
    "Korean": "공급자는 매월 첫째 월요일에 사십 상자를 납품한다. "
    "대금은 납품 후 삼십 일 이내에 지급하여야 한다.",
    "figures": "Q1 $1,204.50 (3.2%) -17 +0.5% 12/03/2024 [4] | - - n/a\n" * 9,
    "contents": "Scope " + "." * 70 + " 4\nTerms " + ". " * 40 + "9",
    "blanks": "Name: ______________________ Date: ___/___/______ [ ] Yes [ ] No\n" * 4,
    "drawn table": "┌────┬────┐\n│ ab │ 12 │\n+----+----+\n" * 9,
    "code": 'for (i = 0; i < n; i++) { out[i] = f(a[i], &b->c); printf("%d\\n", i); }\n' * 4,
    "names in code": "const rowCount = getUserTable(dbHandle).findAll(isActive).length;\n"
    "if (rowCount > maxPageSize) throw new RangeError(formatMessage(errorCodes.tooMany));",
    "formulas": "f(x) = (a+b)/2 · ∑ x_i ≤ ∫ g(t) dt, where α ∈ [0, 1] and n → ∞\n" * 4,  # noqa: RUF001
    "genes": " ".join("".join(random.Random(n).choices("acgt", k=10)) for n in range(40)),
    "title": "Q3 / FY24",
}


def by_first_use(text, first):
    """What a subset font gives, whose codes are numbered as the letters turn up."""
    order = list(dict.fromkeys(text))
    return "".join(chr(first + order.index(char)) for char in text)


def rotated(text, step):
    letters = "abcdefghijklmnopqrstuvwxyz"
    return text.lower().translate(str.maketrans(letters, letters[step:] + letters[:step]))


def shuffled(text, seed):
    codes = range(0x21, 0x7F)
    order = random.Random(seed).sample(codes, len(codes))
    return text.translate(dict(zip(codes, order, strict=True)))


GARBLED = {
    "all of ASCII shuffled": shuffled(ENGLISH, 1),
    "one short line": "#$% &!*+ @^~#! $%&* +@^~ #$!",
    "subset codes": by_first_use(ENGLISH, 0x21),
    "control codes": by_first_use(ENGLISH, 1),
    "private use": by_first_use(ENGLISH, 0xF021),
    "private plane": by_first_use(ENGLISH, 0xF0000),
    "dingbats": by_first_use(ENGLISH, 0x2701),
    "accents": by_first_use(ENGLISH, 0x100),
    "rare ideographs": by_first_use(ENGLISH, 0x3500),
    "glyph numbers": "".join(chr(ord(char) - 29) for char in " ".join(PROSE)),
    "question marks": " ".join("?" * len(word) for word in ENGLISH.split()),
    "wrong code page": RUSSIAN.encode("cp1251").decode("latin-1"),
    "under a sound header": f"Annual report\n{by_first_use(ENGLISH, 0x21)}",
    **{f"shifted by {step}": rotated(ENGLISH, step) for step in (1, 2, 3, 5, 10, 13, 23, 25)},
}


@pytest.mark.parametrize("text", REAL.values(), ids=REAL)
def test_real_text_is_not_garbled(text):
    assert not is_garbled(text)


@pytest.mark.parametrize("text", GARBLED.values(), ids=GARBLED)
def test_gibberish_is_garbled(text):
    assert is_garbled(text)
