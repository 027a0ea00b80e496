package decide

import (
	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// Strength is how hard a wipe works.
type Strength struct {
	Settings cleaner.Settings
	// Command is the class's own cleaner, if it has one.
	Command []string
	// FreeSpace also overwrites a filesystem's free space. FreeSpaceSkipped says
	// that this was wanted, but would fill a filesystem that others use.
	FreeSpace, FreeSpaceSkipped bool
	// DestroyKey wipes an encrypted volume. KeyGivenUp lets it do so though the key
	// is missing, and Overwrite adds an ordinary wipe.
	DestroyKey, KeyGivenUp, Overwrite bool
	// BurnIn tests a blank device, and writes to no other.
	BurnIn bool
	// Remains says what the wipe cannot reach, beyond what the cleaner finds.
	Remains string
	// Thorough says that the wipe is good enough to retire the disk on.
	Thorough bool
}

// strengthOf is the class's choice, raised where the disk may be retired. A disk that is
// still Failed after the wipe is retired, whatever the intent says.
func strengthOf(s *situation) Strength {
	settings, command := s.Class.Cleaning()
	mayRetire := s.intent.Retire || s.failed()
	switch {
	case isBurnIn(s.intent):
		return Strength{BurnIn: true}
	case s.encrypted():
		return keyStrength(s, mayRetire)
	}
	// A burn-in needs a device that reads as zeros.
	if (mayRetire || s.Record.BurnIn.Owed) && !settings.Proves() {
		settings = cleaner.Settings{FreeSpace: settings.FreeSpace, CommandTimeout: settings.CommandTimeout}
	}
	if s.Volume.Identity.IsFilesystem() {
		alone := !s.Volume.System && !s.Neighbours.FilesystemInService
		return filesystemStrength(settings, mayRetire, alone)
	}
	// Once a disk is encrypted, only its key is destroyed when it leaves.
	toBeEncrypted := s.Raw.Wanted && s.Class.Prepare.Encrypt
	settings.Leaving = mayRetire || toBeEncrypted
	return Strength{Settings: settings, Command: command, Thorough: settings.Sanitizes(), Remains: s.Prepared.Unreached()}
}

// filesystemStrength overwrites free space only where the volume is alone on its filesystem.
func filesystemStrength(settings cleaner.Settings, mayRetire, alone bool) Strength {
	wanted := mayRetire
	if settings.FreeSpace != nil {
		wanted = *settings.FreeSpace
	}
	overwritten := wanted && alone
	return Strength{Settings: settings, FreeSpace: overwritten, FreeSpaceSkipped: wanted && !alone, Thorough: mayRetire || overwritten}
}

// StaysInService holds for a volume that is neither retired nor about to be.
func StaysInService(r ledger.Record) bool {
	wipedToRetire := r.Wipe.Done() && r.Wipe.Intent.Retire
	return r.Retired == nil && !wipedToRetire
}

// keyStrength overwrites the volume too, before a disk is retired that may hold
// data from before its encryption.
func keyStrength(s *situation, mayRetire bool) Strength {
	wasClean := s.Prepared.Status.Pristine
	return Strength{DestroyKey: true, KeyGivenUp: wipeApproved(s), Overwrite: mayRetire && !wasClean, Thorough: mayRetire || wasClean, Remains: s.Prepared.Unreached()}
}
