package cleaner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Method is how a device is erased. A filesystem is always emptied.
type Method string

// The methods. The zero value means MethodAuto.
const (
	MethodAuto         Method = "Auto"
	MethodZero         Method = "Zero"
	MethodDiscard      Method = "Discard"
	MethodOverwrite    Method = "Overwrite"
	MethodNVMeFormat   Method = "NVMeFormat"
	MethodNVMeSanitize Method = "NVMeSanitize"
	MethodSignatures   Method = "Signatures"
)

var methods = []Method{MethodAuto, MethodZero, MethodDiscard, MethodOverwrite, MethodNVMeFormat, MethodNVMeSanitize, MethodSignatures}

// UnmarshalText accepts a method's name in any letter case.
func (m *Method) UnmarshalText(text []byte) error { return choose(m, "method", string(text), methods) }

// Verify is how much of a device is read back.
type Verify string

// The kinds of verification. The zero value means VerifyFull.
const (
	VerifyFull    Verify = "Full"
	VerifySampled Verify = "Sampled"
	VerifyNone    Verify = "None"
)

var verifications = []Verify{VerifyFull, VerifySampled, VerifyNone}

// UnmarshalText accepts a verification's name in any letter case.
func (v *Verify) UnmarshalText(text []byte) error {
	return choose(v, "verify", string(text), verifications)
}

func choose[T ~string](into *T, key, text string, choices []T) error {
	for _, choice := range append([]T{""}, choices...) {
		if strings.EqualFold(text, string(choice)) {
			*into = choice
			return nil
		}
	}
	return notAChoice(key, text, choices)
}

func notAChoice[T ~string](key, text string, choices []T) error {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return fmt.Errorf("%s %q is unknown; use one of %s", key, text, strings.Join(names, ", "))
}

const maxPasses = 100

// Settings is the class field "wipe". The zero value means the defaults.
type Settings struct {
	Method Method `json:"method"`
	// Passes counts the random passes of Overwrite, which one of zeros follows,
	// or the passes of Zero. The default is one.
	Passes int    `json:"passes"`
	Verify Verify `json:"verify"`
	// FreeSpace is for the caller to resolve into Plan.FreeSpace.
	FreeSpace *bool `json:"freeSpace"`
	// CommandTimeout limits an External. The default grows with the device.
	CommandTimeout time.Duration `json:"commandTimeout"`
	// Leaving is for a disk that leaves the building. Flash that was only unmapped keeps
	// its data, so every block is written unless the drive purges itself.
	Leaving bool `json:"-"`
}

func (s Settings) withDefaults() Settings {
	s.Method, s.Verify, s.Passes = cmp.Or(s.Method, MethodAuto), cmp.Or(s.Verify, VerifyFull), max(s.Passes, 1)
	// A device may ignore any part of a discard; only a full read shows it.
	if s.Method == MethodDiscard && s.Verify == VerifySampled {
		s.Verify = VerifyFull
	}
	return s
}

// Validate says what is wrong with the settings, and how to mend it.
func (s Settings) Validate() error {
	d := s.withDefaults()
	switch {
	case !slices.Contains(methods, d.Method):
		return notAChoice("method", string(s.Method), methods)
	case !slices.Contains(verifications, d.Verify):
		return notAChoice("verify", string(s.Verify), verifications)
	case s.Passes < 0 || s.Passes > maxPasses:
		return fmt.Errorf("passes is %d; use 1 to %d", s.Passes, maxPasses)
	case s.Passes > 1 && d.Method != MethodOverwrite && d.Method != MethodZero:
		return fmt.Errorf("method %s takes no passes; remove passes, or use method Overwrite", d.Method)
	case s.CommandTimeout < 0:
		return errors.New("commandTimeout is negative; use a duration such as 12h, or remove it")
	}
	return nil
}

// Proves reports whether a wipe with these settings counts as verified.
func (s Settings) Proves() bool { return s.Method != MethodSignatures && s.Verify != VerifyNone }

// Sanitizes reports whether such a wipe is sure to write every block of a device, or
// to have the drive purge it, and counts as verified.
func (s Settings) Sanitizes() bool {
	reachesEveryBlock := s.Leaving || s.Method == MethodOverwrite || s.Method == MethodNVMeSanitize
	return s.Proves() && reachesEveryBlock
}

// timeLimit leaves room for several passes over a slow disk.
func (s Settings) timeLimit(size int64) time.Duration {
	const slowest = 10 << 20 // bytes per second
	return cmp.Or(s.CommandTimeout, time.Hour+time.Duration(size/slowest)*time.Second)
}

// Native translates a blockCleanerCommand that names one of the scripts of
// sig-storage-local-static-provisioner. It reports false for any other.
func Native(argv []string) (Settings, bool) {
	if len(argv) == 0 {
		return Settings{}, false
	}
	var s Settings
	switch argv[0] {
	case "/scripts/quick_reset.sh":
		return Settings{Method: MethodAuto}, true
	case "/scripts/blkdiscard.sh":
		return Settings{Method: MethodDiscard}, true
	case "/scripts/shred.sh":
		s = Settings{Method: MethodOverwrite, Passes: 3}
	case "/scripts/dd_zero.sh":
		s = Settings{Method: MethodZero, Passes: 1}
	default:
		return Settings{}, false
	}
	if len(argv) > 1 {
		passes, err := strconv.ParseUint(argv[1], 10, 16)
		if err != nil || passes > maxPasses {
			return Settings{}, false
		}
		s.Passes = int(passes)
		if passes == 0 {
			s.Method = MethodZero
		}
	}
	return s, true
}
