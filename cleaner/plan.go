package cleaner

// Plan is one wipe's orders. Its callbacks may be nil. They are called one at
// a time, from any goroutine, and never after Wipe has returned.
type Plan struct {
	Settings Settings
	// FreeSpace also overwrites and reads back a filesystem's free space. That
	// fills the whole filesystem for a moment, whoever else shares it.
	FreeSpace bool
	// Root is what a filesystem's top directory is restored to. The zero value
	// means safe defaults.
	Root RootState
	// External, if set, erases a device first. Filesystems ignore it.
	External External
	// BurnIn, if set, tests a blank device in place of wiping it, whatever Settings and
	// External say. It is called once every byte has read as blank, and before the first write.
	BurnIn func() error
	// Resume is the last Checkpoint saved for this very volume and tenant.
	Resume Checkpoint
	// Save stores a checkpoint durably, a zero one too. An error stops the wipe.
	Save     func(Checkpoint) error
	Progress func(Progress)
	Notice   func(Notice)
	Limiter  *Limiter
}

// Checkpoint lets a device wipe skip work that an earlier process did. It is
// a hint, never evidence: whatever is skipped is read back in full. Its JSON
// form is a released format.
type Checkpoint struct {
	// Recipe names the format, settings and size. The rest counts only while
	// the recipe stays the same.
	Recipe string `json:"recipe,omitempty"`
	// Markers is the seed of a burn-in's pattern, or of the markers planted for an
	// External, which was then begun. ExternalDone is set once it has succeeded.
	Markers      string `json:"markers,omitempty"`
	ExternalDone bool   `json:"externalDone,omitempty"`
	// Primitive had finished Pass passes, and Offset bytes of the next.
	Primitive string `json:"primitive,omitempty"`
	Pass      int    `json:"pass,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
}

// Writing reports whether the wipe has got as far as a checkpoint by writing every block.
func (c Checkpoint) Writing() bool { return c.Primitive == string(write) }

// Step is what a wipe is doing.
type Step string

// The steps.
const (
	StepReading   Step = "checking that it is blank"
	StepPattern   Step = "writing a pattern"
	StepErasing   Step = "erasing"
	StepExternal  Step = "running the cleaner"
	StepVerifying Step = "verifying"
	StepRemoving  Step = "removing files"
	StepFreeSpace Step = "overwriting free space"
)

// Progress is how far a wipe has come. It starts over when a method fails to
// zero the device and the next takes its place.
type Progress struct {
	Step Step
	// Done and Total count bytes over all steps. Total is 0 if unknown.
	Done, Total int64
	// Files counts the directory entries removed so far.
	Files int64
}

// NoticeKind names a Notice, in the form of an event's reason.
type NoticeKind string

// The kinds of notice.
const (
	NoticeResumed          NoticeKind = "WipeResumed"
	NoticeRestarted        NoticeKind = "WipeRestarted"
	NoticeFellBack         NoticeKind = "WipeFellBack"
	NoticeCleanerLeftData  NoticeKind = "CleanerLeftData"
	NoticeStalePartitions  NoticeKind = "StalePartitions"
	NoticeFreeSpaceSkipped NoticeKind = "FreeSpaceSkipped"
	NoticeRootReset        NoticeKind = "RootDirectoryReset"
)

// Notice is something that an admin should know and that stops nothing.
type Notice struct {
	Kind NoticeKind
	Text string
}
