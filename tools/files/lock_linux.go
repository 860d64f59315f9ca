package files

import (
	"context"
	"sync"
)

// writers holds, for each real path being written, a channel that closes when
// that is done. It is process-wide because the files are.
var writers sync.Map

func lockPath(ctx context.Context, real string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		other, taken := writers.LoadOrStore(real, mine)
		if !taken {
			return func() { writers.Delete(real); close(mine) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
