// Package backoff says how long work on a disk rests after it has failed.
package backoff

import "time"

const (
	first   = 2 * time.Second
	longest = 30 * time.Minute
)

// After is the pause after so many failures in a row. It doubles from two
// seconds to half an hour.
func After(failures int) time.Duration { return min(first<<min(failures-1, 16), longest) }
