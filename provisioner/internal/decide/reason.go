package decide

import (
	"time"

	"github.com/diskwarden/diskwarden/provisioner/internal/marks"
)

// Reason is why a decision is what it is. Package status words it. It holds only what the
// rules have concluded: names, paths and errors are quoted from the Observation.
type Reason struct {
	Code Code
	// Obstacle, Claim, At, Takes and Next are set where Code says so.
	Obstacle Obstacle
	Claim    string
	At       time.Time
	Takes    time.Duration
	Next     Fate
	// Contested says that others than Claim may have written to the volume.
	Contested bool
	// Destroyed says that a wipe which is stopped has destroyed data.
	Destroyed bool
	// KeepStatus leaves the sentence that the PV has, if it has one.
	KeepStatus bool

	Background
}

// Background is what any sentence or event of a decision may refer to.
type Background struct {
	// OutrankedBy has a better right to the volume, and Protected would lose data to its wipe.
	OutrankedBy, Protected Rival
	// Doubt is for the codes and obstacles that are about one.
	Doubt marks.Why
	// Degraded is about its disk. Outdated says that its class now asks for another layout.
	Degraded, Outdated bool
}

// because gives the decision a reason that needs no facts.
func (d Decision) because(code Code) Decision { return d.with(Reason{Code: code}) }

func (d Decision) with(reason Reason) Decision {
	d.Reason = reason
	return d
}

// Code names one status. The fields of Reason that it needs are in brackets.
type Code int

// The codes.
const (
	// NothingToSay is for a path that has no PV, and needs no explanation.
	NothingToSay Code = iota
	// AsBefore keeps the status and the attention that the PV has.
	AsBefore
	AwaitsFirstLook
	SearchFailed
	LedgerUnwritable
	ClassMissing
	AwaitsShare
	BeingRelinked
	HandingOver
	HandOverUnwritable
	HandOverFailed
	BeingRemoved
	AwaitsFinalizers

	// A volume that gets no PV.
	NoPVRetired
	NoPVTied
	NoPVOverlaps
	NoPVForeign
	NoPVMayBeKnown
	NoPVMayBeRetired
	NoPVOtherNode
	NoPVObstructed // [Obstacle]
	NoPVUntilRebuilt
	BeingPrepared
	NotPreparedYet
	PreparingPaused

	// A Bound PV.
	BoundWell
	BoundCopying
	BoundCordoned
	BoundToRetire
	BoundDegraded
	BoundClassMissing
	BoundStale
	BoundStaleAndShutOut
	BoundOutOfReach
	BoundOpenWithoutKey
	BoundKeyMissing
	BoundClosed
	BoundLookalike
	BoundMissing
	BoundUnreachable
	BoundDoorGone
	BoundBehindAnotherDoor
	BoundFailed // [Next]
	BoundStuckLoop

	// A volume that is lost or closed, and whose PV is not Bound.
	LostOutOfReach
	LostKeyMissing
	LostKeyDestroyed
	LostClosed
	LostUnwritable
	LostLookalike
	LostNeverSeen
	LostWithinGrace
	LostGone
	LostPath
	LostUnreachable

	// A Released PV that is not being wiped.
	ReleasedUsersLeaving
	ReleasedInUse      // [Obstacle]
	ReleasedObstructed // [Obstacle]
	ReleasedRetained
	ReleasedPartlyWiped
	ReleasedBeforeAdoption
	ReleasedInDoubt // [Claim, Contested]
	ReleasedBehindAnotherDoor
	ReleasedAndAskedFor
	ReleasedDelayed // [At]

	// A pause.
	Paused
	PausedRescuable
	PauseStopsWipe

	// A wipe.
	WipeUnderWay             // [Next]
	WipeUnderWayOnFailedDisk // [Next]
	WipeQueued
	WipeAwaitsOverlay
	WipeAwaitsOtherPV
	WipeFailed
	WipeOfKeyFailed
	WipeEnded     // [Obstacle, Destroyed]
	WipeEnding    // [Obstacle, Destroyed]
	WipeJobEnding // [Obstacle, Destroyed]
	BurnInOwed
	BurnInQueued
	BurnInUnderWay

	// A check of the contents.
	CheckOfSample
	CheckInFull // [Takes]
	CheckQueued // [Takes]
	CheckFailed

	// A tainted PV.
	HeldFailed
	HeldCondemned // [At]
	HeldOutranked
	HeldOverlaid   // [Obstacle]
	HeldObstructed // [Obstacle]
	HeldToErase
	HeldRetired
	HeldForCopy
	CopyEnding
	HeldPartlyCopied
	HeldPartlyWiped
	HeldUnproven
	HeldTenantData // [Claim, Contested]
	HeldInDoubt
	HeldDespiteExistingData // [Obstacle]
	HeldFoundData
	HeldUsed
	HeldUnzeroedPool
	HeldNoRoom
	HeldPlainDisk
	HeldOutdatedLayout
	HeldDegraded
	HeldCordoned

	// A PV that a claim can bind.
	OfferedEncrypted
	OfferedWithRemains
	OfferedProven
	OfferedSampled
	OfferedWiped
	OfferedWithData
	ReservedClean        // [Claim]
	ReservedWithData     // [Claim]
	ReservedOnFailedDisk // [Claim]

	// NumCodes is the number of codes.
	NumCodes
)

// Fate is what becomes of a volume after its wipe or, if it is Bound, its release.
type Fate int

// The fates.
const (
	ToBeOffered Fate = iota
	ToBePrepared
	ToStayCordoned
	ToBeRetired
	// ToBeRetained is for a Bound volume whose release starts no wipe.
	ToBeRetained
)

// EventText says what an event's message tells.
type EventText int

// The texts.
const (
	// TellsStatus is the sentence of the decision's Reason, and TellsWholeStatus adds
	// the marks that something keeps reverting.
	TellsStatus EventText = iota
	TellsWholeStatus
	TellsRefusals
	TellsBoundInMidWipe
	TellsRetired
	TellsRemovedUnwiped
	TellsRebaselined
	TellsReused
	TellsAdmitted
	TellsRelinked
	TellsRetirementJoined

	// NumEventTexts is the number of texts.
	NumEventTexts
)
