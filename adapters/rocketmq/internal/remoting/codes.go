package remoting

// Request codes.
const (
	reqSend             = 10
	reqPull             = 11
	reqQueryOffset      = 14
	reqCommitOffset     = 15
	reqCreateTopic      = 17
	reqAllTopics        = 21
	reqBrokerConfig     = 26
	reqRuntimeInfo      = 28
	reqSearchOffset     = 29
	reqMaxOffset        = 30
	reqMinOffset        = 31
	reqViewMessage      = 33
	reqHeartbeat        = 34
	reqSendBack         = 36
	reqEndTransaction   = 37
	reqMembers          = 38
	reqCheckTransaction = 39
	reqMembersChanged   = 40
	reqLock             = 41
	reqUnlock           = 42
	reqRoute            = 105
	reqCluster          = 106
	reqCreateGroup      = 200
	reqAllGroups        = 201
	reqDeleteGroup      = 207
	reqResetOffsets     = 220
	reqTopicReaders     = 300
	reqSendBatch        = 320
	reqTopicConfig      = 351
	reqGroupConfig      = 352
	reqReplication      = 907
	reqEpochs           = 1007
)

// Response codes that stay inside this package.
const (
	codeSuccess         = 0
	codeSystemError     = 1
	codeNotSupported    = 3
	codePullNothingNew  = 19
	codePullNoMatch     = 20
	codePullOffsetMoved = 21
	codeNoOffset        = 22
	codeNoGroup         = 26
)
