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
 "sources": [
  {
   "url": "http://127.0.0.1:45801",
   "headers": {
    "Authorization": "Bearer {connection.crm}"
   }
  }
 ]
}