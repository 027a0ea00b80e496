//go:build linux

package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// ErrNoLED means that sysfs offers no light for the disk's bay.
var ErrNoLED = errors.New("the kernel has no locate LED for this bay")

// Light switches the bay's locate LED. That is a command to the enclosure, which
// may be hung. The error is then ErrPending, and the LED gets the state that was
// last asked for once the enclosure answers.
func (b Bay) Light(on bool) error {
	if b.led == "" {
		return ErrNoLED
	}
	value := map[bool]string{false: "0", true: "1"}[on]
	if b.raw {
		value = map[bool]string{false: "15", true: "7"}[on] // as Intel's ledmon writes them
	}
	err, answered := cmp.Or(b.leds, new(leds)).set(b.led, value).Within(answerWait)
	if !answered {
		return fmt.Errorf("the enclosure was asked, and %w", ErrPending)
	}
	return err
}

// leds keeps one write in flight for each LED. The zero value is ready.
type leds struct {
	mu      sync.Mutex
	writing map[string]*ledWrite
}

type ledWrite struct {
	call *kernel.Call[error]
	// wanted needs leds.mu.
	wanted string
}

// set gives the call that ends when file has the value that was last asked for.
func (l *leds) set(file, value string) *kernel.Call[error] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w := l.writing[file]; w != nil {
		w.wanted = value
		return w.call
	}
	if l.writing == nil {
		l.writing = map[string]*ledWrite{}
	}
	l.writing[file] = &ledWrite{wanted: value, call: kernel.Start(func() (err error) {
		for more := true; more; value, more = l.next(file, value) {
			err = os.WriteFile(file, []byte(value), 0)
		}
		return err
	})}
	return l.writing[file].call
}

// next ends the write of file, unless another value is wanted by now.
func (l *leds) next(file, written string) (value string, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if wanted := l.writing[file].wanted; wanted != written {
		return wanted, true
	}
	delete(l.writing, file)
	return "", false
}
