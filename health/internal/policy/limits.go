package policy

import "time"

// Limits is the part of the configuration that the policy goes by.
type Limits struct {
	// Timeout is how long a probe may go unanswered.
	Timeout time.Duration
	// QuietPeriod is how long a transient cause must stay away before it clears.
	QuietPeriod time.Duration
	Thresholds  Thresholds
}

// Thresholds are the numbers of the policy. A zero turns its rule off.
type Thresholds struct {
	// IOErrors is how many kernel IO errors within the quiet period fail a disk.
	IOErrors int `json:"ioErrors"`

	// GrowthWindow is the time within which a counter must grow by the numbers
	// below. Zero means for ever.
	GrowthWindow        time.Duration `json:"growthWindow"`
	ReallocatedGrowth   int64         `json:"reallocatedGrowth"`
	PendingGrowth       int64         `json:"pendingGrowth"`
	UncorrectableGrowth int64         `json:"uncorrectableGrowth"`
	LinkErrorGrowth     int64         `json:"linkErrorGrowth"`

	// Reallocated and Pending fail a rotating disk whether or not they grow.
	Reallocated int64 `json:"reallocated"`
	Pending     int64 `json:"pending"`

	// WearPercent is the share of rated endurance from which a disk is Degraded.
	WearPercent int `json:"wearPercent"`
	// Temperature, in Celsius, applies beside the drive's own limit.
	Temperature int `json:"temperature"`

	// SlowFor is how long a disk must be far slower than its like to be Degraded.
	SlowFor time.Duration `json:"slowFor"`
}

const day = 24 * time.Hour

// DefaultThresholds gives the numbers whose evidence is in docs/health.md.
func DefaultThresholds() Thresholds {
	return Thresholds{
		IOErrors: 3, GrowthWindow: 30 * day,
		ReallocatedGrowth: 17, PendingGrowth: 2, UncorrectableGrowth: 1, LinkErrorGrowth: 10,
		Reallocated: 1000, Pending: 100, WearPercent: ratedLife, SlowFor: 10 * time.Minute,
	}
}
