package health

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/policy"
)

// Config is the ConfigMap key "health". docs/health.md gives the evidence for
// each default.
type Config struct {
	// Interval is the period of the read probe and of the kernel's signals.
	Interval      time.Duration `json:"interval"`
	SMARTInterval time.Duration `json:"smartInterval"`
	// Timeout is how long a probe may go unanswered.
	Timeout time.Duration `json:"timeout"`
	// AbsenceGrace and RetireAfter are for the provisioner to act on.
	AbsenceGrace time.Duration `json:"absenceGrace"`
	RetireAfter  time.Duration `json:"retireAfter"`
	// QuietPeriod is how long a transient cause must stay away before it clears.
	QuietPeriod time.Duration `json:"quietPeriod"`
	// MaxPredictedPercent caps the share of the node's disks that predictions
	// alone may fail. Unless it is 0, one disk always may.
	MaxPredictedPercent int            `json:"maxPredictedPercent"`
	Thresholds          Thresholds     `json:"thresholds"`
	Patrol              PatrolConfig   `json:"patrol"`
	Smartctl            SmartctlConfig `json:"smartctl"`
}

// Thresholds are the numbers of the policy. A zero turns its rule off.
type Thresholds = policy.Thresholds

func (c Config) limits() policy.Limits {
	return policy.Limits{Timeout: c.Timeout, QuietPeriod: c.QuietPeriod, Thresholds: c.Thresholds}
}

// PatrolConfig sets the background read of disks that nobody has claimed.
type PatrolConfig struct {
	Enabled bool `json:"enabled"`
	// StartDelay is how long a disk must have been idle.
	StartDelay time.Duration `json:"startDelay"`
	// Period is the rest between the end of one pass and the next.
	Period time.Duration `json:"period"`
	// Rate is in bytes per second, for each disk.
	Rate int64 `json:"rate" unit:"bytes"`
	// Parallel is how many disks are read at a time.
	Parallel int `json:"parallel"`
}

// SmartctlConfig names the disks whose SMART data comes from smartctl.
type SmartctlConfig struct {
	// Path is the program, looked up in PATH unless it holds a slash.
	Path  string         `json:"path"`
	Disks []SmartctlDisk `json:"disks"`
}

// SmartctlDisk sends the disks that it matches to smartctl.
type SmartctlDisk struct {
	// Match is a shell pattern for a disk's serial number, WWID or model.
	Match string `json:"match"`
	// Types holds smartctl's --device argument: one for a disk behind a bridge,
	// or one for each member of a RAID volume. With none, smartctl guesses.
	Types []string `json:"types"`
	// Redundancy is how many of those members the volume can lose.
	Redundancy int `json:"redundancy"`
	// Device is given to smartctl in place of the disk's own node.
	Device string `json:"device"`
}

// DefaultConfig is the configuration of an empty "health" key.
func DefaultConfig() Config {
	const day = 24 * time.Hour
	return Config{
		Interval: 10 * time.Second, SMARTInterval: 5 * time.Minute, Timeout: 20 * time.Second,
		AbsenceGrace: 10 * time.Minute, RetireAfter: day, QuietPeriod: 10 * time.Minute,
		MaxPredictedPercent: 25,
		Thresholds:          policy.DefaultThresholds(),
		Patrol:              PatrolConfig{Enabled: true, StartDelay: time.Hour, Period: 30 * day, Rate: 4 << 20, Parallel: 1},
		Smartctl:            SmartctlConfig{Path: "smartctl"},
	}
}

const (
	minPeriod         = 10 * time.Millisecond
	minPatrolRate     = 64 << 10
	maxPatrolParallel = 16
	maxIOErrors       = 32
	maxRAIDMembers    = 128
)

var deviceType = regexp.MustCompile(`^[a-z0-9][a-zA-Z0-9_,+/]*$`)

// Validate names every key that is wrong, and its fix.
func (c Config) Validate() error {
	t, p := c.Thresholds, c.Patrol
	return errors.Join(
		atLeast("interval", c.Interval, minPeriod),
		atLeast("smartInterval", c.SMARTInterval, minPeriod),
		atLeast("timeout", c.Timeout, minPeriod),
		atLeast("absenceGrace", c.AbsenceGrace, 0),
		atLeast("retireAfter", c.RetireAfter, 0),
		atLeast("quietPeriod", c.QuietPeriod, minPeriod),
		between("maxPredictedPercent", c.MaxPredictedPercent, 0, 100),
		between("thresholds.ioErrors", t.IOErrors, 0, maxIOErrors),
		atLeast("thresholds.growthWindow", t.GrowthWindow, 0),
		atLeast("thresholds.reallocatedGrowth", t.ReallocatedGrowth, 0),
		atLeast("thresholds.pendingGrowth", t.PendingGrowth, 0),
		atLeast("thresholds.uncorrectableGrowth", t.UncorrectableGrowth, 0),
		atLeast("thresholds.linkErrorGrowth", t.LinkErrorGrowth, 0),
		atLeast("thresholds.reallocated", t.Reallocated, 0),
		atLeast("thresholds.pending", t.Pending, 0),
		between("thresholds.wearPercent", t.WearPercent, 0, 255),
		between("thresholds.temperature", t.Temperature, 0, 150),
		atLeast("thresholds.slowFor", t.SlowFor, 0),
		atLeast("patrol.startDelay", p.StartDelay, 0),
		atLeast("patrol.period", p.Period, 0),
		atLeast("patrol.rate", p.Rate, minPatrolRate),
		between("patrol.parallel", p.Parallel, 1, maxPatrolParallel),
		c.Smartctl.validate(),
	)
}

func atLeast[T time.Duration | int64](key string, value, least T) error {
	if value >= least {
		return nil
	}
	return fmt.Errorf("health.%s is %v; set it to %v or more, or leave it out", key, value, least)
}

func between(key string, value, least, most int) error {
	if least <= value && value <= most {
		return nil
	}
	return fmt.Errorf("health.%s is %d; set it between %d and %d, or leave it out", key, value, least, most)
}

func (c SmartctlConfig) validate() error {
	var errs []error
	if c.Path == "" && len(c.Disks) > 0 {
		errs = append(errs, errors.New("health.smartctl.path is empty; name the program, or leave the key out"))
	}
	for i, d := range c.Disks {
		key := fmt.Sprintf("smartctl.disks[%d]", i)
		if _, err := path.Match(d.Match, ""); err != nil || d.Match == "" {
			errs = append(errs, fmt.Errorf(`health.%s.match is %q; write a serial number, WWID or model, or a pattern such as "PERC*"`, key, d.Match))
		}
		if d.Device != "" && !path.IsAbs(d.Device) {
			errs = append(errs, fmt.Errorf("health.%s.device is %q; write an absolute path such as /dev/bus/0", key, d.Device))
		}
		if len(d.Types) > maxRAIDMembers {
			errs = append(errs, fmt.Errorf("health.%s.types has %d entries; list at most %d", key, len(d.Types), maxRAIDMembers))
		}
		for _, t := range d.Types {
			if !deviceType.MatchString(t) {
				errs = append(errs, fmt.Errorf(`health.%s.types holds %q; write a device type of smartctl, such as "sat" or "megaraid,0"`, key, t))
			}
		}
		errs = append(errs, between(key+".redundancy", d.Redundancy, 0, max(len(d.Types)-1, 0)))
	}
	return errors.Join(errs...)
}

// ruleFor finds the first entry that matches a disk.
func (c SmartctlConfig) ruleFor(id discovery.DiskID) (SmartctlDisk, bool) {
	for _, d := range c.Disks {
		for _, name := range []string{id.Serial, id.WWID, id.Model} {
			if ok, _ := path.Match(d.Match, name); ok && name != "" || d.Match == "*" {
				return d, true
			}
		}
	}
	return SmartctlDisk{}, false
}

func (c SmartctlConfig) equal(o SmartctlConfig) bool {
	return c.Path == o.Path && slices.EqualFunc(c.Disks, o.Disks, func(a, b SmartctlDisk) bool {
		return a.Match == b.Match && a.Device == b.Device && a.Redundancy == b.Redundancy && slices.Equal(a.Types, b.Types)
	})
}
