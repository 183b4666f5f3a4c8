// Package release checks what every release must keep true: that stored data
// opens in every later release, that a program compiles only what it uses, and
// that the manual is true to the code.
package release
