{
 "outcome": "Open a ticket.",
 "budget": {
  "model_calls": 20
 },
 "verifier": {
  "report": {
   "matches": "."
  }
 },
 "consumer": {
  "name": "reader",
  "decides": "What next.",
  "deliver": "file:told.md"
 },
 "actions": {
  "open": {
   "params": {
    "title": "string"
   },
   "do": {
    "post": "@TICKETS@/plain/tickets",
    "json": {
     "title": "{param.title}"
    }
   },
   "undo": {
    "delete": "@TICKETS@/tickets/{result.id}"
   }
  }
 },
 "tools": [
  "open"
 ],
 "authority": {
  "ask": "open"
 }
}