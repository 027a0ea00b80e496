package cleaner

import "github.com/diskwarden/diskwarden/discovery"

// Level says how far the old data is gone.
type Level string

// The levels.
const (
	// LevelSignatures means that the data stays, and tools no longer know it.
	LevelSignatures Level = "Signatures"
	// LevelUnlinked means that the files are gone, but not their blocks.
	LevelUnlinked Level = "Unlinked"
	// LevelFreeSpaceOverwritten adds that free blocks were overwritten.
	LevelFreeSpaceOverwritten Level = "FreeSpaceOverwritten"
	// LevelUnverified means that a discard or an External, neither of which
	// promises zeros, succeeded and that the device was not read back.
	LevelUnverified Level = "Unverified"
	// LevelZeroed means that the volume was zeroed, but that a layer below it may
	// keep copies of the data. Proof.Remains says where.
	LevelZeroed Level = "Zeroed"
	// LevelClear means that the normal interface of each medium gives only zeros.
	LevelClear Level = "Clear"
	// LevelKeyDestroyed means that the data was only ever stored under a key that
	// has been destroyed. The volume reads as noise.
	LevelKeyDestroyed Level = "KeyDestroyed"
	// LevelPurge adds that the drive reported a sanitize or cryptographic erase.
	LevelPurge Level = "Purge"
)

// Report is the record of a finished wipe. Its JSON form is a released format.
type Report struct {
	// Method lists what was used, in order, joined by "+".
	Method        string `json:"method"`
	Level         Level  `json:"level"`
	Verify        Verify `json:"verify"`
	BytesWiped    int64  `json:"bytesWiped"`
	BytesVerified int64  `json:"bytesVerified"`
	Files         int64  `json:"files"`
}

// Proof shows that a volume was wiped as its Report says. Only a finished Wipe
// makes one whose Identity is not zero.
type Proof struct {
	report    Report
	identity  discovery.Identity
	remains   string
	unchecked string
}

// Report tells what was done.
func (p Proof) Report() Report { return p.report }

// Identity tells which volume it was done to.
func (p Proof) Identity() discovery.Identity { return p.identity }

// Remains says where copies of the data may have stayed below the volume, such
// as in a snapshot or a cache. It is empty if the wipe reached every medium.
func (p Proof) Remains() string { return p.remains }

// Unchecked says which check a disk that did not answer kept from being made.
func (p Proof) Unchecked() string { return p.unchecked }
