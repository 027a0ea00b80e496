package blockdev

import (
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health/internal/fact"
)

// Traffic gives a disk's line of diskstats, or zeros if the kernel keeps none.
func (sys Sysfs) Traffic(d *discovery.BlockDevice) fact.Traffic {
	if !inSubsystem(d) {
		return sys.diskstats(d.Name)
	}
	// Older kernels count a multipath namespace's requests only on its hidden
	// paths: nvme2n1 is reached through controller nvme5 as nvme2c5n1.
	var sum fact.Traffic
	namespace := strings.LastIndexByte(d.Name, 'n')
	for _, link := range nvmeLinks(d.SysDir + "/device") {
		sum = sum.Plus(sys.diskstats(d.Name[:namespace] + "c" + strings.TrimPrefix(link.Controller, "nvme") + d.Name[namespace:]))
	}
	return sum
}

func (sys Sysfs) diskstats(name string) fact.Traffic {
	const sectorSize = 512
	s, _, err := sys.block.SysBlockDeviceStat(name)
	if err != nil {
		return fact.Traffic{}
	}
	ticks := func(n uint64) time.Duration { return time.Duration(n) * time.Millisecond }
	return fact.Traffic{
		Reads:    fact.Requests{Count: int64(s.ReadIOs), Bytes: int64(s.ReadSectors) * sectorSize, Time: ticks(s.ReadTicks)},
		Writes:   fact.Requests{Count: int64(s.WriteIOs), Bytes: int64(s.WriteSectors) * sectorSize, Time: ticks(s.WriteTicks)},
		Others:   int64(s.DiscardIOs + s.FlushRequestsCompleted),
		Busy:     ticks(s.IOsTotalTicks),
		InFlight: int64(s.IOsInProgress),
	}
}
