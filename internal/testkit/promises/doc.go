// Package promises tests what the project promises as a whole: that stored data
// opens in every later release, that a program compiles only what it uses, and
// that the manual is true to the code.
package promises
