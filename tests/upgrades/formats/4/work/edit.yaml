{
 "outcome": "Edit the notes.",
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
   "file": "notes.txt"
  }
 ],
 "tools": [
  "write_file",
  "terminal"
 ],
 "authority": {
  "alone": [
   "write_file",
   "terminal"
  ]
 }
}