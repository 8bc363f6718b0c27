#include "text/pipeline/fair_share.h"

#include <gtest/gtest.h>

namespace whimbrel::text {
namespace {

using namespace std::chrono_literals;

constexpr size_t kQuery = 0;
constexpr size_t kBulk = 1;

class Shares : public testing::Test {
 protected:
  std::chrono::steady_clock::time_point now{1h};
  FairShare shares{2, 1, [this] { return now; }};
};

TEST_F(Shares, ALaneThatIsAloneNeverGivesWay) {
  shares.start(kBulk);
  now += 1min;
  EXPECT_FALSE(shares.is_ahead(kBulk));
}

TEST_F(Shares, BulkWorkGivesWayToAQueryUntilThatEnds) {
  shares.start(kBulk);
  shares.start(kQuery);
  now += 1ms;
  EXPECT_FALSE(shares.is_ahead(kQuery));
  EXPECT_TRUE(shares.is_ahead(kBulk));
  shares.finish(kQuery);
  EXPECT_FALSE(shares.is_ahead(kBulk));
}

TEST_F(Shares, RunsThatHaveCoresOfTheirOwnDoNotPauseForEachOther) {
  FairShare two_instances(3, 2, [this] { return now; });
  two_instances.start(kBulk);
  two_instances.start(kQuery);
  EXPECT_FALSE(two_instances.is_ahead(kBulk));
  two_instances.start(2);
  EXPECT_TRUE(two_instances.is_ahead(kBulk));
}

TEST_F(Shares, QueriesWithoutAPauseCannotStarveIt) {
  shares.start(kBulk);
  std::vector<bool> gives_way;
  for (int query = 0; query < 4; ++query) {
    shares.start(kQuery);
    now += 20ms;
    gives_way.push_back(shares.is_ahead(kQuery));
    shares.finish(kQuery);
  }
  EXPECT_EQ(gives_way, (std::vector{false, false, true, true}));
}

}  // namespace
}  // namespace whimbrel::text
