package decide

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/provisioner/internal/config"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

func (s *situation) newIntent(cause marks.Cause) marks.Intent {
	// A fault that is not the drive's own may have passed by the end of the wipe.
	unfit := s.failed() && (s.Verdict.Condemned || cause != marks.CauseReleased)
	intent := marks.Intent{
		ID:    marks.WipeID(fmt.Sprintf("%.8s-%s", s.PV.UID, s.PV.ResourceVersion)),
		Cause: cause, Retire: cause == marks.CauseRetire || s.retiresOnRelease() || unfit || s.retired(),
		PVUID: s.PV.UID, Policy: s.PV.Spec.PersistentVolumeReclaimPolicy, PhaseSince: s.phaseSince(),
	}
	if cause == marks.CauseBurnIn {
		intent.Retire = false
	}
	if s.binding != marks.Unbound {
		intent.Claim, intent.ClaimUID = s.claimName(), s.claim()
	}
	return intent
}

// checkIntent drops the ledger's wipe unless the PV holds the same intent.
func (s *situation) checkIntent() {
	if s.released() && s.Record.Wipe.Done() && s.inUse() {
		s.Record.PV.UsedAfterWipe = true
	}
	if s.void = s.whyVoid(); s.intent == nil || s.void != "" {
		s.Record.Wipe = ledger.Wipe{}
	}
	s.dropWeakProof()
}

// whyVoid says which fact of the PV's intent is no longer true.
func (s *situation) whyVoid() string {
	intent := s.intent
	if intent == nil {
		return ""
	}
	now := s.newIntent(intent.Cause)
	switch {
	case intent.ClaimUID != now.ClaimUID || s.binding == marks.Unbound && len(s.shown) == 0:
		return "its claimRef changed"
	case intent.Policy != now.Policy:
		return "its reclaim policy changed to " + string(now.Policy)
	case s.contradicted, intent.Cause == marks.CauseReleased && s.inDoubt():
		return "the PV " + s.whyInDoubt()
	case intent.PVUID != now.PVUID || intent.PhaseSince != now.PhaseSince:
		return "its phase changed"
	case s.inUse():
		return s.user()
	case s.Record.Wipe.Intent.Continues(*intent) && s.Record.Wipe.Done():
		return ""
	case s.Volume.PathState == Other:
		return "its path now leads to another volume"
	case s.keyMissing() && !s.keyGivenUp():
		return "its key is missing"
	case s.protected.exists():
		return "it overlaps " + s.protected.String()
	case intent.Cause == marks.CauseReleased && s.Claim == ClaimAsks:
		return "a new claim asks for this PV by name"
	case intent.Cause == marks.CauseExistingData && s.Class != nil && s.existingData() != config.Wipe:
		return cmp.Or(s.whyNotExistingData(), "its class no longer says existingData: Wipe")
	case s.burningIn() && s.whyNoBurnIn() != "":
		return s.whyNoBurnIn()
	case !s.Record.Wipe.Intent.Continues(*intent): // last, as it follows from each of the others
		return "the ledger has no record of it"
	default:
		return ""
	}
}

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

// strength is the class's choice, raised where the disk may be retired. A disk that is
// still Failed after the wipe is retired, whatever the intent says.
func (s *situation) strength() Strength {
	settings, command := s.Class.Cleaning()
	mayRetire := s.intent.Retire || s.failed()
	switch {
	case s.burningIn():
		return Strength{BurnIn: true}
	case s.encrypted():
		return s.keyStrength(mayRetire)
	}
	// A burn-in needs a device that reads as zeros.
	if (mayRetire || s.Record.BurnIn.Owed) && !settings.Proves() {
		settings = cleaner.Settings{FreeSpace: settings.FreeSpace, CommandTimeout: settings.CommandTimeout}
	}
	if !s.Volume.Identity.IsFilesystem() {
		// Once a disk is encrypted, only its key is destroyed when it leaves.
		settings.Leaving = mayRetire || s.Raw.Wanted && s.Class.Prepare.Encrypt
		return Strength{Settings: settings, Command: command, Thorough: settings.Sanitizes(), Remains: s.unreached()}
	}
	wanted := mayRetire
	if settings.FreeSpace != nil {
		wanted = *settings.FreeSpace
	}
	stillUsed := func(r ledger.Record) bool { return r.Retired == nil && (!r.Wipe.Done() || !r.Wipe.Intent.Retire) }
	alone := !s.Volume.System && !slices.ContainsFunc(s.Neighbours.OnFilesystem, stillUsed)
	return Strength{Settings: settings, FreeSpace: wanted && alone, FreeSpaceSkipped: wanted && !alone, Thorough: mayRetire || wanted && alone}
}
