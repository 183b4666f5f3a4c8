// This file keeps the API listing out of the module's zip. See scripts/api.
module github.com/oncemill/oncemill/api
