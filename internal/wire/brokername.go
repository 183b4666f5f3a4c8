package wire

import (
	"fmt"
	"regexp"
)

var brokerName = regexp.MustCompile(`^[a-z0-9_-]{1,64}$`)

// CheckBrokerName refuses a name that a route could not store, or a person could not type.
func CheckBrokerName(name string) error {
	if !brokerName.MatchString(name) {
		return fmt.Errorf("a broker's name has 1 to 64 lower-case letters, digits, - and _, and %.80q does not", name)
	}
	return nil
}
