package cleaner

import (
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/cleaner/internal/stack"
	"github.com/diskwarden/diskwarden/discovery"
)

// Estimate guesses how long a device's wipe takes, from its size and kind
// alone. It is 0 for a filesystem, where that depends on what the tenant left.
func Estimate(v discovery.Volume, s Settings) time.Duration {
	s = s.withDefaults()
	if v.Device == nil || v.Identity.IsFilesystem() || s.Method == MethodSignatures {
		return 0
	}
	sweeps := map[Verify]float64{VerifyFull: 1, VerifySampled: 0.1}[s.Verify]
	// The devices are not asked, as that can block: a stack is taken to need writing.
	var guess stack.Trust
	if slices.ContainsFunc(v.Stack, func(d *discovery.BlockDevice) bool {
		return d.Kind != discovery.KindDisk && d.Kind != discovery.KindPartition
	}) {
		guess = stack.Trust{NoOffload: "stacked", NoDiscard: "stacked"}
	}
	ladder := s.ladderFor(guess)
	first := ladder[slices.IndexFunc(ladder, func(p primitive) bool { return p.offeredBy(v.Device) })]
	if first.movesData() {
		sweeps += float64(s.totalPasses())
	}
	return time.Duration(sweeps * float64(v.Size) / typicalSpeed(v.Device) * float64(time.Second))
}

// EstimateRead guesses how long it takes to read every byte of a device.
func EstimateRead(v discovery.Volume) time.Duration {
	if v.Device == nil || v.Identity.IsFilesystem() {
		return 0
	}
	return time.Duration(float64(v.Size) / typicalSpeed(v.Device) * float64(time.Second))
}

// typicalSpeed is an assumed sequential speed, in bytes per second.
func typicalSpeed(d *discovery.BlockDevice) float64 {
	switch {
	case d.Rotational:
		return 180e6
	case d.Transport == discovery.TransportNVMe:
		return 1500e6
	default:
		return 450e6
	}
}

// EstimateBurnIn guesses how long a burn-in takes: a read, the pattern and its read, and a wipe.
func EstimateBurnIn(v discovery.Volume) time.Duration {
	return 3*EstimateRead(v) + Estimate(v, Settings{})
}
