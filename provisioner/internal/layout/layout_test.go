package layout

import (
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"
)

func TestPartitionsAreAlignedEqualAndClearOfBothTables(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := Layout{Shape: Shape{Partitions: rapid.IntRange(1, MaxPartitions).Draw(t, "partitions")}}
		size := rapid.Int64Range(1, 1<<38).Draw(t, "sectors") * 512
		if l.Fits(size) != nil {
			return
		}
		l.PartitionBytes = l.PartitionSize(size)
		end := int64(Alignment)
		for _, v := range l.Volumes() {
			extent := l.Extent(v)
			if extent.Start != end || extent.Size%Alignment != 0 || extent.Size < smallestVolume {
				t.Fatalf("partition %d is %+v, after one that ends at %d", v.Number, extent, end)
			}
			end += extent.Size
		}
		if spare := size - end; spare < Alignment || spare >= int64(l.Partitions+1)*Alignment {
			t.Fatalf("%d bytes are left at the end", spare)
		}
	})
}

// Disks, keys and PVs carry these, so no release may spell them otherwise.
func TestNamesAreFixed(t *testing.T) {
	v := Volume{uuid.MustParse("00112233-4455-6677-8899-aabbccddeeff"), 3}
	if v.Name() != "prepared-aabbccddeeff-3" || v.UUID().String() != "af4eedbf-55fc-5bb3-8c33-d98532c5f193" {
		t.Errorf("the volume is %s, %s", v.Name(), v.UUID())
	}
}
