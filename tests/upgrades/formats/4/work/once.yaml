{
 "outcome": "The job is done.",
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
  "decides": "What to do next."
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
   },
   "once_per": "{param.title}"
  }
 },
 "steps": [
  {
   "open": {
    "title": "once"
   }
  }
 ],
 "authority": {
  "alone": "open"
 }
}