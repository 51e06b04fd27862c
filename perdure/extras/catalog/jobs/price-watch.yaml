summary: Tells you when a price falls below your limit
questions:
  page: {ask: "The page, which must work without JavaScript", kind: url}
  part: {ask: "Where the price is: a CSS selector such as .price, or a path in JSON", kind: selector}
  limit: {ask: "The price that it must fall below, such as 19.50", pattern: '[0-9]+([.,][0-9]+)?'}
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
          # Reads $1,299.00, 1.299,00 € and 1 299 alike.
          function amount(number,    part) {
            if (number !~ /^[1-9][0-9]?[0-9]?([ .,'][0-9][0-9][0-9])+$/ && match(number, /[.,][0-9]+$/)) {
              part = substr(number, RSTART + 1)
              number = substr(number, 1, RSTART)
            }
            gsub(/[^0-9]/, "", number)
            return (number "." part) + 0
          }
          # A sale shows the old price too. So it takes the lowest number that has a currency's
          # sign, or else the first that is no percentage.
          BEGIN {
            rest = ENVIRON["PRICE"]
            gsub("\302\240|\342\200\257", " ", rest)
            gsub("€|£|¥|₹|USD|EUR|GBP|CHF", "$", rest)
            while (match(rest, /[0-9]([0-9]|[.,'][0-9]| [0-9][0-9][0-9])*/)) {
              before = substr(rest, 1, RSTART - 1)
              number = substr(rest, RSTART, RLENGTH)
              rest = substr(rest, RSTART + RLENGTH)
              if (rest ~ /^ ?%/) continue
              has_sign = before ~ /[$] ?$/ || sub(/^ ?[$]([^0-9]|$)/, " ", rest)
              if (!found || (has_sign && (found == "bare" || amount(number) < price))) {
                price = amount(number)
                found = has_sign ? "signed" : "bare"
              }
            }
            if (!found) {
              print "There is no price in: " substr(ENVIRON["PRICE"], 1, 200)
              exit 1
            }
            outcome = (price < amount(ENVIRON["LIMIT"])) ? "done" : "nothing_to_report"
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
