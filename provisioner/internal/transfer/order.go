package transfer

import (
	"fmt"
	"strings"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
)

// Pass says what may happen to the source meanwhile.
type Pass string

// The passes.
const (
	// Warm copies a mounted volume whose pod still runs. It only shortens Final.
	// Of a device it copies nothing, and shows only that the spare is reached and fits.
	Warm Pass = "Warm"
	// Final copies a source that is at rest, and proves the copy.
	Final Pass = "Final"
)

// Order is one pass's orders. Its callbacks may be nil. They are called one at
// a time, from any goroutine, and never after the pass has returned.
type Order struct {
	Pass Pass
	// SpareIsZero says that a spare device held only zeros before the first attempt at this copy.
	SpareIsZero bool
	// AllowUnreadable takes what there is. The lost places read as zeros on the spare.
	AllowUnreadable bool
	// SourceDir and SpareDir hold the tenant's data on mounted volumes: "" for the
	// top, or a door. The spare's door is made if need be. Receive ignores the source's fields.
	SourceDir, SpareDir string
	SourceEpoch         Epoch
	// Resume is the last Checkpoint saved for these two devices.
	Resume Checkpoint
	// Save stores a checkpoint durably. An error stops the copy.
	Save     func(Checkpoint) error
	Progress func(Progress)
	Limiter  *cleaner.Limiter
}

// SendOrder is the source's part of an Order.
type SendOrder struct {
	Pass        Pass
	SourceDir   string
	SourceEpoch Epoch
	Limiter     *cleaner.Limiter
}

// Epoch names a time in which a source's filesystem has stayed mounted. A crash can keep a
// write and lose its ctime, so what was verified in another epoch is read again.
type Epoch string

// Step is what a copy is doing.
type Step string

// The steps.
const (
	StepComparing Step = "looking for changes"
	StepCopying   Step = "copying"
	StepRescuing  Step = "reading around bad sectors"
	StepVerifying Step = "verifying"
)

// Progress counts bytes. For a mounted volume it starts again with each step,
// and Total is an estimate that a step need not reach.
type Progress struct {
	Step        Step
	Done, Total int64
}

func (o Order) tell(step Step, done, total int64) {
	if o.Progress != nil {
		o.Progress(Progress{step, done, max(done, total)})
	}
}

// Result is made only by a pass that has finished.
type Result struct {
	report   Report
	verified bool
}

// Verified reports whether the spare was proven to hold the source's data, but
// for what Report lists as unreadable. Only a Final pass proves that.
func (r Result) Verified() bool { return r.verified }

// Report tells what the pass did.
func (r Result) Report() Report { return r.report }

// Report is the figures of a pass.
type Report struct {
	// BytesCopied is what was written to a device in all attempts, or what rsync was sent in this one.
	BytesCopied int64
	// BytesVerified is what was read back from a device, or the size of all files that are known to match.
	BytesVerified int64
	// Files counts names of every kind, directories too.
	Files      int64
	Unreadable Unreadable
}

// maxPlaces bounds each list of unreadable places.
const maxPlaces = 32

// Unreadable is what the source could not give. The lists hold the first places only.
type Unreadable struct {
	// Count is how many places there are: runs of a device's sectors, or files.
	Count int64 `json:"count,omitempty"`
	Bytes int64 `json:"bytes,omitempty"`
	// Ranges are a device's places.
	Ranges []Range `json:"ranges,omitempty"`
	// Paths are a mounted volume's, made printable.
	Paths []string `json:"paths,omitempty"`
}

func (u Unreadable) String() string {
	places := append([]string(nil), u.Paths...)
	for _, r := range u.Ranges {
		places = append(places, r.String())
	}
	if more := u.Count - int64(len(places)); more > 0 {
		places = append(places, fmt.Sprintf("and %d more", more))
	}
	noun := "places"
	if u.Count == 1 {
		noun = "place"
	}
	return fmt.Sprintf("%d bytes in %d %s: %s", u.Bytes, u.Count, noun, strings.Join(places, ", "))
}

func (u *Unreadable) addPath(path string, bytes int64) {
	u.Count, u.Bytes = u.Count+1, u.Bytes+bytes
	if len(u.Paths) < maxPlaces {
		u.Paths = append(u.Paths, shown(path))
	}
}

// shown makes a tenant's path fit for a message, by keeping its end.
func shown(path string) string {
	const longest = 200
	if len(path) > longest {
		path = "..." + path[len(path)-longest:]
	}
	return discovery.Printable(path)
}
