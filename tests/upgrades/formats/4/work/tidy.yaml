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
 "steps": [
  {
   "terminal": {
    "command": "mkdir archive empty && mv moved.png archive/ && rm deleted.png"
   }
  }
 ],
 "authority": {
  "alone": "terminal"
 }
}