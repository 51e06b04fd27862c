{
 "outcome": "The job is done.",
 "budget": {
  "model_calls": 20
 },
 "verifier": {
  "file": "missing.txt"
 },
 "consumer": {
  "name": "reader",
  "decides": "What to do next."
 },
 "actions": {
  "open": {
   "params": {
    "title": "string"
   },
   "do": {
    "post": "@TICKETS@/tickets",
    "json": {
     "title": "{param.title}"
    }
   },
   "undo": {
    "delete": "@TICKETS@/tickets/{result.id}"
   },
   "idempotent": true
  }
 },
 "steps": [
  {
   "open": {
    "title": "undone"
   }
  }
 ],
 "authority": {
  "alone": "open"
 }
}