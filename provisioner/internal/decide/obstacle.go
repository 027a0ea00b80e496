package decide

import (
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Obstacle is what stands in the way of a wipe, an approval, a relink or a copy. The empty one is none.
type Obstacle string

// What keeps a volume from being opened for a wipe, or offered on an approval.
const (
	NoClass             Obstacle = "NoClass"
	KeyFileMissing      Obstacle = "KeyFileMissing"
	NotAtPath           Obstacle = "NotAtPath"
	OverlapsBetterRight Obstacle = "OverlapsBetterRight"
	OverlapsProtected   Obstacle = "OverlapsProtected"
	SharedWithForeignPV Obstacle = "SharedWithForeignPV"
	IntentReverted      Obstacle = "IntentReverted"
	JobUnfinished       Obstacle = "JobUnfinished"
	Unwritable          Obstacle = "Unwritable"
	DataBeyondDoor      Obstacle = "DataBeyondDoor"
	PartOfACopy         Obstacle = "PartOfACopy"
)

// What uses a volume.
const (
	UsedUnseen         Obstacle = "UsedUnseen"
	UsedThroughOverlay Obstacle = "UsedThroughOverlay"
	OverlayStays       Obstacle = "OverlayStays"
	UsedByHolder       Obstacle = "UsedByHolder"
)

// What else voids an intent.
const (
	VolumeIsAnothers    Obstacle = "VolumeIsAnothers"
	ClaimChanged        Obstacle = "ClaimChanged"
	PolicyChanged       Obstacle = "PolicyChanged"
	PVInDoubt           Obstacle = "PVInDoubt"
	PhaseChanged        Obstacle = "PhaseChanged"
	PathLeadsElsewhere  Obstacle = "PathLeadsElsewhere"
	KeyLost             Obstacle = "KeyLost"
	ClaimAsksForPV      Obstacle = "ClaimAsksForPV"
	ExistingDataChanged Obstacle = "ExistingDataChanged"
	BurnInFoundData     Obstacle = "BurnInFoundData"
	BurnInDiskFailed    Obstacle = "BurnInDiskFailed"
	BurnInNotAsked      Obstacle = "BurnInNotAsked"
	IntentUnrecorded    Obstacle = "IntentUnrecorded"
)

// What keeps existingData from being applied.
const (
	EntryUnadmitted      Obstacle = "EntryUnadmitted"
	MayBeLookalike       Obstacle = "MayBeLookalike"
	MayHaveDamagedRecord Obstacle = "MayHaveDamagedRecord"
	MayBeUnseenPVs       Obstacle = "MayBeUnseenPVs"
	MayBeMissingPVs      Obstacle = "MayBeMissingPVs"
)

// What else keeps a PV from being relinked.
const (
	AlreadyAtPath          Obstacle = "AlreadyAtPath"
	NoTarget               Obstacle = "NoTarget"
	ApprovalMayBeOld       Obstacle = "ApprovalMayBeOld"
	TargetOfOtherKind      Obstacle = "TargetOfOtherKind"
	OwnStillOnNode         Obstacle = "OwnStillOnNode"
	TargetHasPV            Obstacle = "TargetHasPV"
	TargetResemblesAnother Obstacle = "TargetResemblesAnother"
	TargetRetired          Obstacle = "TargetRetired"
	TargetHasTenant        Obstacle = "TargetHasTenant"
	TargetMayHaveTenant    Obstacle = "TargetMayHaveTenant"
)

// What else holds a copy up, or ends it.
const (
	DoorGone        Obstacle = "DoorGone"
	CopyPaused      Obstacle = "CopyPaused"
	Unscanned       Obstacle = "Unscanned"
	LedgerFails     Obstacle = "LedgerFails"
	PeerLacksOrder  Obstacle = "PeerLacksOrder"
	PeerNotReady    Obstacle = "PeerNotReady"
	ClaimNotDeleted Obstacle = "ClaimNotDeleted"
	SpareBeingTaken Obstacle = "SpareBeingTaken"
	SpareUnfit      Obstacle = "SpareUnfit"
	CopyStarts      Obstacle = "CopyStarts"
	CopyRetries     Obstacle = "CopyRetries"
	CopyBroke       Obstacle = "CopyBroke"
)

// obstacle is why the volume cannot be opened for a wipe now.
func (s *situation) obstacle() Obstacle {
	keyWillDo := keyOf(s).erasable()
	switch {
	case s.Class == nil:
		return NoClass
	case s.keyMissing() && !keyWillDo:
		return KeyFileMissing
	case !s.here() && !keyWillDo:
		return s.Volume.pathObstacle()
	case s.inUse() && !overlayGivenUp(s):
		return userOf(s.Volume.Holders, s.Overlay)
	case s.outranked():
		return OverlapsBetterRight
	case s.foreign():
		return SharedWithForeignPV
	case s.protected.exists():
		return OverlapsProtected
	case s.intent == nil && slices.Contains(s.Reverted.Keys, marks.AnnWiping):
		return IntentReverted
	case s.jobUnfinished():
		return JobUnfinished
	case keyWillDo:
		return ""
	case s.Volume.Unwritable != "":
		return Unwritable
	default:
		return ""
	}
}
