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
    "command": "echo displaced > draft.txt"
   }
  }
 ],
 "authority": {
  "alone": "terminal"
 }
}