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
 "sources": {
  "name": "todo",
  "file": "todo.json"
 },
 "for_each": {
  "source": "todo"
 },
 "steps": {
  "write_file": {
   "path": "{item}.txt",
   "content": "{item}"
  }
 },
 "authority": {
  "ask": "write_file"
 }
}