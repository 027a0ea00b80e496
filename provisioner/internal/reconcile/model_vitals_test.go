package reconcile_test

import (
	"sync/atomic"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
)

// Vitals has new numbers each time, so a model that comes to rest shows that they cause no write.
func (*node) Vitals(discovery.DiskID) (health.Vitals, bool) {
	return health.Vitals{Firmware: "1", Drives: []health.DriveVitals{{PowerOnHours: new(int(powerOnHours.Add(1)))}}}, true
}

var powerOnHours atomic.Int64
