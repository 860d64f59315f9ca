// Package cron is the tools for crontabs. An account's own is read and written
// through the crontab program, so that cron.allow, cron.deny and its syntax check hold.
package cron

import "fleetmcp/tools/tool"

// Tools returns the area's tools.
func Tools() []*tool.Tool { return []*tool.Tool{listCrontabs, setCrontab} }
