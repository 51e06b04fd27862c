summary: Tells you when a price falls below your limit
questions:
  page: {ask: "The page, which must work without JavaScript", kind: url}
  part: {ask: "Where the price is: a CSS selector such as .price, or a path in JSON", kind: selector}
  limit: {ask: The price that it must fall below, kind: number}
---
outcome: The reader hears of each new price below {input.limit} at {input.page}.

trigger: {every: 1h, jitter: 5m, when: changed}

sources:
  - {name: price, url: "{input.page}", select: "{answer.part}"}

actions:
  compare:
    read_only: true
    params: {price: string}
    do:
      env: {PRICE: "{param.price}", LIMIT: "{input.limit}", LC_ALL: C}
      run:
        - awk
        - |
          # Takes the whole part of the first number, as in $1,299.00 or 1.299,00 or 1 299.
          BEGIN {
            text = ENVIRON["PRICE"]
            gsub("\302\240|\342\200\257", " ", text)
            if (!match(text, /[0-9]+([ .,'][0-9][0-9][0-9])*/)) {
              print "There is no price in: " substr(text, 1, 200)
              exit 1
            }
            price = substr(text, RSTART, RLENGTH)
            gsub(/[^0-9]/, "", price)
            outcome = (price + 0 < ENVIRON["LIMIT"] + 0) ? "done" : "nothing_to_report"
            print "{\"outcome\": \"" outcome "\"}"
          }

steps:
  - compare: {price: "{source.price}"}
  - finish: {outcome: "{step.1.outcome}", report: "The price is {source.price}\n{input.page}"}

budget: {time: 5m}

verifier:
  - report: {matches: '^The price is .*\d', contains: "{input.page}"}

consumer:
  name: me
  decides: Whether to buy now.
  quiet: true
