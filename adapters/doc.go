// Package adapters opens a message broker by URL, and gives Watermill
// publishers and subscribers that keep one contract on every broker:
//
//   - Publish returning nil means that the broker has the messages.
//   - Each consumer group gets every message, and its members share them.
//   - Several messages are in flight at once, while those of one key stay in
//     sequence. A nacked message comes back after a back-off.
//   - A broker restart needs no process restart.
//
// The package imports no broker client. Pass [Open] the drivers that the
// program should be able to use, from the packages below this one.
package adapters
