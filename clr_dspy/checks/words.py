"""The words that matter next to a number."""

from clr_dspy.answers.vocabulary import words

# These compute, so a number beside one is only part of an expression: "twice 3 + 4", "2 million".
# The last line is "of" in other languages.
OPERATORS = words(
    """
    plus minus times over by than from into twice thrice double triple quadruple half halves third thirds
    quarter quarters fourth fourths fifth fifths sixth sixths sevenths eighth eighths
    ninths twelfths tenth tenths hundredth hundredths
    thousandth thousandths squared cubed doubled tripled halved root power factorial choose negative point
    divided multiplied added subtracted increased decreased reduced add subtract multiply divide
    adding subtracting multiplying dividing doubling tripling halving squaring cubing
    ones tens hundred hundreds thousand thousands million millions billion billions trillion trillions
    dozen dozens grand lakh lakhs crore crores mil mn bn pair pairs rem repeating recurring
    sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh ln lg log exp det abs min max div phi tau sigma
    de del du des di von van
    """
)

# These join an equation to the sentence around it, and are never a unit.
LINKS = words(
    """
    a an the of and or to in on at for with as so then thus hence therefore because since while when where
    which that but if is are was were be has have had get gets got gives give giving equals leaves leaving
    makes making yields means will would can after before he she it they we you there this out
    not no cannot does do did must should holds only
    """
)

# "The zeros in 100! = 24" counts zeros, but "it fills in 3 * 4 = 12 hours" has a unit and is a plain sum.
PREPOSITIONS = words("in on at for to with below under above between among within through dividing")

# After a result and its unit, a number behind one of these is about something else: "$60 for 3 days".
NEW_TOPIC = words("for in on at after before because since so while when which but as if")

# "A total of 3 + 4" is 7, but "the square of 3 + 4" is not.
AMOUNTS = words(
    """
    total cost price profit loss value amount distance length width height weight area volume perimeter speed
    rate balance discount salary income revenue capacity time duration age score gain maximum minimum
    """
)

# The number after one of these is a name, as in "Step 2 - 3 * 4 = 12".
LABELS = words(
    """
    step case claim day week month year part item option line row round stage phase level page pages number no
    angle equation
    """
)

MONTHS = words("january february march april may june july august september october november december")

CURRENCIES = "$€£¥₹"

# One line for each kind of measure. Units on a line convert into one another; "/" joins spellings of one.
_MEASURES = """
    $/dollar/usd/buck €/euro/eur £/gbp ¥/yen/yuan ₹/rupee/rs cent/¢ penny/pence nickel dime
    millisecond s/second/sec minute/min h/hour/hr/mph/kph day/daily night week/weekly/wk fortnight \
        month/monthly year/yr/yearly/annually decade century
    mm/millimeter/millimetre cm/centimeter/centimetre m/meter/metre km/kilometer/kilometre/kph \
        inch ft/foot/feet yd/yard mi/mile/mph acre hectare
    mg/milligram g/gram kg/kilogram/kilo oz/ounce lb/pound stone ton/tonne
    ml/milliliter/millilitre l/liter/litre cup pint quart gallon/gal tsp/teaspoon tbsp/tablespoon oz/ounce
    bit byte kb/kilobyte mb/megabyte gb/gigabyte tb/terabyte
    °/degree rad/radian celsius fahrenheit kelvin turn/revolution/rotation
    watt kw/kilowatt wh kwh j/joule kj/kilojoule cal/calory kcal
"""
MEASURES = [[frozenset(unit.split("/")) for unit in line.split()] for line in _MEASURES.strip().splitlines()]
MEASURE_WORDS = frozenset(name for kind in MEASURES for unit in kind for name in unit)
